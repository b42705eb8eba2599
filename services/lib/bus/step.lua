-- Applies one step: all of it or none, and once however often it is sent.
-- KEYS[1] is the sender's ledger. ARGV is its slot there, its serial number, and then
-- operations, each as: kind, number of words, words.
local call = redis.call
if tonumber(call('HGET', KEYS[1], ARGV[1]) or 0) >= tonumber(ARGV[2]) then return 'applied' end

local at, told = 3, ''
while at <= #ARGV do
  local kind, first, last = ARGV[at], at + 2, at + 1 + ARGV[at + 1]
  if kind == 'do' then
    call(unpack(ARGV, first, last))
  elseif kind == 'expect' then -- value, command
    if tostring(call(unpack(ARGV, first + 1, last)) or '') ~= ARGV[first] then return 'conflict' end
  elseif kind == 'ack' then -- stream, group, entry. As the first write, it lets the rest pass a full Redis.
    if call('XACK', unpack(ARGV, first, last)) == 0 then return 'taken' end
    call('XDEL', ARGV[first], ARGV[last])
  elseif kind == 'unlogged' then -- stream, message. Only its id is logged, so that ids never go back after a restart.
    redis.set_repl(redis.REPL_NONE)
    local id = call('XADD', ARGV[first], '*', 'm', ARGV[last])
    redis.set_repl(redis.REPL_ALL)
    call('XSETID', ARGV[first], id)
  elseif kind == 'tell' then -- stream, its lifetime, message
    told = ARGV[last]
    call('XADD', ARGV[first], '*', 'm', told)
    call('EXPIRE', ARGV[first], ARGV[first + 1])
  elseif kind == 'if' then -- key that must exist, command. In that, an empty word stands for the message last told.
    if call('EXISTS', ARGV[first]) == 1 then
      for word = first + 1, last do if ARGV[word] == '' then ARGV[word] = told end end
      call(unpack(ARGV, first + 1, last))
    end
  elseif kind == 'cap' then -- index, size, prefix of the keys that it lists
    if call('ZCARD', ARGV[first]) > tonumber(ARGV[first + 1]) then
      local oldest = ARGV[last] .. call('ZPOPMIN', ARGV[first])[1]
      if call('HEXISTS', oldest, 'reply') == 1 then call('DEL', oldest) end
    end
  end
  at = last + 1
end

call('HSET', KEYS[1], ARGV[1], ARGV[2])
call('EXPIRE', KEYS[1], 3600)
return 'applied'
