redis: hawser worker redis
gateway: hawser worker gateway
shell_hub: hawser worker shell_hub
machine: hawser worker machine
audit: hawser worker audit
