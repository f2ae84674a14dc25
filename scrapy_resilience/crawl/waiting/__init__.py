"""Where requests wait: the priority queue, the gate with its line, and failures that are held."""
