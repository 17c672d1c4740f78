"""`serve`: the console, the REST API and the 3GPP analytics API, over one data folder."""
