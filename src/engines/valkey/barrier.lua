#!lua flags=allow-oom
-- Sets the marker KEYS[1] to ARGV[1], unless the data's state is still ARGV[2]. Returns that state.
-- A script may write where memory is full, and no other client's write can come between its steps.

-- The count of changes starts again at each snapshot, so the state also says which that was.
local function state()
  local info = redis.call('INFO', 'persistence')
  return info:match('rdb_changes_since_last_save.-rdb_saves:%d+') .. tostring(redis.call('MGET', KEYS[1])[1])
end

if ARGV[2] ~= '' and state() == ARGV[2] then
  return ARGV[2]
end
redis.call('SET', KEYS[1], ARGV[1])
return state()
