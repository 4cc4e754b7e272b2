-- What the script needs to know about the server that it runs on.

-- Bulky data is refused above this share of `maxmemory`. The rest is kept for Celery's messages
-- and for results, without which the fleet could not work off what it holds.
local BULK_MEMORY_SHARE = 0.9

local function info_field(info, name)
  return string.match(info, "\n" .. name .. ":([^\r]*)")
end

-- Changes when the server restarts, and when a replica takes its place.
local function server_identity()
  local process = info_field(call("INFO", "server"), "run_id") or ""
  return process .. " " .. (info_field(call("INFO", "replication"), "master_replid") or "")
end

-- The bytes that count against `maxmemory`, and that limit, which is 0 if there is none.
local function memory_use()
  local info = call("INFO", "memory")
  local uncounted = number(info_field(info, "mem_not_counted_for_evict"))
  return number(info_field(info, "used_memory")) - uncounted, number(info_field(info, "maxmemory"))
end

local function is_nearly_full()
  local used, limit = memory_use()
  return limit > 0 and used >= limit * BULK_MEMORY_SHARE
end

-- A full server takes no Celery task. It is noted, so that no node is blamed for that afterwards.
local function note_if_full()
  local is_full = is_nearly_full()
  if is_full then
    set(fleet, "found_full", now)
  end
  return is_full
end

-- Call this before adding bulky data. If there is no room, the reply tells the caller to wait.
local function claim_memory()
  if is_nearly_full() then
    reply.refused = "full"
    return false
  end
  return true
end
