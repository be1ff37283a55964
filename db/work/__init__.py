"""What happens inside a Run: Turns, mail, tasks and approvals."""
