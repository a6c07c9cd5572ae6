"""What a worker does with a task, whatever kind of worker it is. It knows nothing of order."""
