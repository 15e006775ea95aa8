"""The report: measuring a run, naming its weak stage, and the page."""
