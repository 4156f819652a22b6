"""The HTML report and the methods paragraph."""
