"""The console: pages made of the admin operations, through the same gate."""
