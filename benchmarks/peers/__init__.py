"""The same work done the usual way, as a competent user would write it."""
