"""Statistics and verdicts: tables in, tables out."""
