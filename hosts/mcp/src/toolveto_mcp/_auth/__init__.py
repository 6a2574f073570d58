"""Who is calling the proxy, and how the proxy signs in to a remote server."""
