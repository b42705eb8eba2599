redis: hawser worker redis
gateway: hawser worker gateway
shell_hub: hawser worker shell_hub
machine: hawser worker machine
audit: hawser worker audit
mcp_proxy: hawser worker mcp_proxy
task_board: hawser worker task_board
tunnel: hawser worker tunnel
