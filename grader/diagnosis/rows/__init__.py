"""One model of a row: a `Line`, for plain text, a chat, a side of a pair or a transcript."""
