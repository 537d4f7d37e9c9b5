"""Has nbgrader create an empty gradebook. Run as a script, with the file's path.

A process of its own keeps SQLAlchemy out of the grading run, which only adds rows.
"""

import sys
from importlib.util import find_spec, module_from_spec


def create(path: str) -> None:
    # nbgrader's __init__ loads a whole Jupyter server, which its database code doesn't need.
    if spec := find_spec("nbgrader"):
        sys.modules["nbgrader"] = module_from_spec(spec)
    # jsonschema can do without this, and building its grammar takes longer than all the rest.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory
    from nbgrader.api import Base
    from nbgrader.dbutil import ALEMBIC_DIR
    from sqlalchemy import URL, create_engine

    engine = create_engine(URL.create("sqlite", database=path))
    with engine.begin() as connection:
        Base.metadata.create_all(connection)
        MigrationContext.configure(connection).stamp(ScriptDirectory(ALEMBIC_DIR), "head")
    engine.dispose()


if __name__ == "__main__":
    create(sys.argv[1])
