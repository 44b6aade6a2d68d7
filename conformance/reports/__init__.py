"""The reports show a run's results in a terminal, as JUnit XML and as an HTML page."""
