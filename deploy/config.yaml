# Shared by every worker. Addresses and passwords come from each one's file in private/.
redis_max_mb: 2048  # as `maxmemory` in redis.conf
gateway:
  host: 0.0.0.0
  wait_for: [task_board]
shell:
  enabled: false  # This host keeps uploads. Commands run on the machines that join.
search:
  enabled: false
skills:
  enabled: false
