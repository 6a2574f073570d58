"""MCP results with text in several places. As a script, it is a server that returns them."""

LONG = "Heron ships in May. " + "More words. " * 2000
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "file:///a", "name": "a", "description": "About Heron"}


def text(words):
    return {"type": "text", "text": words}


RESULTS = {
    "text beside structure": {"content": [text(LONG)], "structuredContent": {"count": 1}},
    "text that repeats structure": {"content": [text(LONG)], "structuredContent": {"result": LONG}},
    "several blocks": {
        "content": [
            text("Heron ships in May."),
            IMAGE,
            LINK,
            {"type": "resource", "resource": {"uri": "file:///b", "text": LONG}},
        ],
        "_meta": {"project": "Heron"},
    },
    "an error": {"content": [text(LONG)], "isError": True},
}

if __name__ == "__main__":
    from mcp.server import MCPServer
    from mcp.types import CallToolResult

    server = MCPServer("shop")

    @server.tool()
    def notes(shape: str) -> CallToolResult:
        return CallToolResult.model_validate(RESULTS[shape])

    server.run()
