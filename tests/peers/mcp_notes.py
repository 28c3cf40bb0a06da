"""A small stdio MCP server on the official SDK, whose answers hold fractions."""

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Annotations, CallToolResult, TextContent

server = MCPServer("notes", log_level="CRITICAL")


@server.tool()
async def weigh(context: Context, topic: str, factor: float = 0.5) -> CallToolResult:
    await context.report_progress(0.25, 1.5)
    if topic == "missing":
        raise ToolError("there is no such note")
    text = TextContent(type="text", text=topic, annotations=Annotations(priority=0.75))
    return CallToolResult(content=[text], structured_content={"weight": 2.5 * factor})


server.run()
