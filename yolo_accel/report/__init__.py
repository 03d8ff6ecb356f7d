"""report.html. Rank 0 stores a little data in the run's folder, and the page is made from that folder alone."""
