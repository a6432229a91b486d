"""Showing, exporting and storing results. Everything here works on the host, and loads late."""
