"""The four ends of a relay: a client or a server, over stdio or HTTP."""
