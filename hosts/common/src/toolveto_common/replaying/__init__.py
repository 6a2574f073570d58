"""Running recorded calls through a policy: from lines, to steps, to rows, to a report."""
