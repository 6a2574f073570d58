"""What any toolveto server needs: a socket, checks on each request, and JSON in and out."""
