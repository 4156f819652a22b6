"""Loading of files and DataFrames as raw tables, and parsing of their cells."""
