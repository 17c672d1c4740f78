"""Reports for people: one HTML file each, which opens offline."""
