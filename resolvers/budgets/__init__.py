"""What an operation may use of its process: memory, the event loop and threads. Each is shared out among parties."""
