"""The register of forms."""

FORMS = []


def form(cause, *, silent=False, fix_runs=False):
    """`silent`: the broken form raises nothing. `fix_runs`: its fix is code to run as it stands."""

    def register(build):
        build.cause, build.silent, build.fix_runs = cause, silent, fix_runs
        FORMS.append(build)
        return build

    return register
