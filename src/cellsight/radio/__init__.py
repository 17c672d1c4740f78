"""One reader for each radio format. All give the table in `records`."""
