"""Running the application: its port, its processes and their signals."""
