import dataclasses

from ..options import Access, Json, Server, default_server


def info(*, server: Server = None, as_json: Json = False, access: Access) -> None:
    """Show a node's version, devices and limits."""
    from ..output import print_json, print_table, say

    server = server or default_server()
    with access.client(server) as client:
        node = client.info()
    if as_json:
        print_json({"server": server, **dataclasses.asdict(node)})
        return
    say(f"kernelproof {node.version} ({server})\n")
    rows = [[value or "-" for value in dataclasses.astuple(device)] for device in node.devices]
    print_table(["Device", "Name", "UUID", "Host", "Driver"], rows)
    if not any(device.kind == "cuda" for device in node.devices):
        say("\nNo GPU is in use: ops run on the CPU.")
    if node.limits:
        say()
        print_table(["Limit", ">Value"], [(name, f"{value:,}") for name, value in sorted(node.limits.items())])
