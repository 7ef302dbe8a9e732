"""The HTML that the dashboard serves and a report holds. Start at `views`. Needs no server."""
