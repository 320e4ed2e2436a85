"""Finding, reading and writing event files."""
