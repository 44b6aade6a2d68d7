"""The web console. Each page and form runs admin operations, through the same gate as the admin API."""
