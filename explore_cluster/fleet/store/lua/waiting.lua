-- The index of waiting units. Only whole groups move between "ready" and "blocked on a key", so
-- the work of a grant depends on how many different sets of keys wait, and not on the backlog.
--
-- When a key comes free, the oldest group blocked on it wakes, in each subqueue. If that group is
-- then blocked by another key, it wakes the next. So a free key always has a ready claimant.
--
-- A group costs many commands. So units whose keys few others share begin in one *loose* group,
-- which has no keys. Each is checked when its turn comes, and only then, if one of its keys is not
-- simply free, moves to the group of its keys.

-- A group reserves its keys once it has found one of them taken this many times. Fewer would
-- idle busy keys more often; more would let units with several keys wait longer.
local CONFLICTS_BEFORE_RESERVING = 16
-- The blocker of a group whose keys belong to different nodes. No real key is blank.
local SPLIT = ""

local function load_group(plan_id, id)
  return decode(call("HGET", "xc:groups:" .. plan_id, id))
end

local function save_group(plan, group)
  call("HSET", "xc:groups:" .. plan.id, group.id, cjson.encode(group))
end

local function make_ready(subqueue, group_id, age)
  call("ZADD", "xc:ready:" .. subqueue.id, age, group_id)
  subqueue.head, changed_subqueues[subqueue], offered[subqueue] = nil, true, true
end

local function make_unready(subqueue, group_id)
  call("ZREM", "xc:ready:" .. subqueue.id, group_id)
  subqueue.head, changed_subqueues[subqueue] = nil, true
end

local function blocked_key(subqueue_id, key)
  return "xc:blocked:" .. subqueue_id .. " " .. key
end

-- Removes the oldest group that is blocked on the key, and returns it as { id, age }.
local function pop_blocked(subqueue, key)
  local blocked = blocked_key(subqueue.id, key)
  local oldest = call("ZPOPMIN", blocked)
  if call("EXISTS", blocked) == 0 then
    call("SREM", "xc:waiters:" .. key, subqueue.id)
  end
  return oldest
end

local function wake_in_subqueue(key, subqueue)
  local oldest = pop_blocked(subqueue, key)
  if oldest[1] then
    make_ready(subqueue, oldest[1], oldest[2])
  end
end

-- Returns whether anything waited for the key.
local function wake(key)
  local waiters = call("SMEMBERS", "xc:waiters:" .. key)
  for _, subqueue_id in ipairs(waiters) do
    wake_in_subqueue(key, load_subqueue(subqueue_id))
  end
  return #waiters > 0
end

local function block(subqueue, group, key)
  make_unready(subqueue, group.id)
  call("ZADD", blocked_key(subqueue.id, key), group.age, group.id)
  call("SADD", "xc:waiters:" .. key, subqueue.id)
  group.blocker = key
  save_group(subqueue.plan, group)
end

-- Adds units to their group. `alike` has their `queue`, `needs`, `keys` and `batchable`. `members`
-- is a flat list of each one's position and order of submission.
local function join_group(plan, alike, avoid, members)
  local route = (alike.needs or "") .. " " .. alike.queue
  local subqueue = load_subqueue(plan.id .. " " .. (avoid or "") .. " " .. route)
  local keys = alike.loose and "loose" or cjson.encode(alike.keys)
  local id = redis.sha1hex(subqueue.id .. keys .. tostring(alike.batchable))
  if call("EXISTS", "xc:group:" .. id) == 0 then
    local group = { id = id, subqueue = subqueue.id, keys = alike.keys, conflicts = 0 }
    group.age, group.batchable, group.loose = tonumber(members[2]), alike.batchable, alike.loose
    save_group(plan, group)
    make_ready(subqueue, id, group.age)
  end
  local scored = {}
  for index = 1, #members, 2 do
    scored[index], scored[index + 1] = members[index + 1], members[index]
  end
  call("ZADD", "xc:group:" .. id, unpack(scored))
  add(plan, "waiting:" .. route, #members / 2)
end

local function load_waiting_unit(plan, position, order)
  local unit = cjson.decode(call("HGET", "xc:units:" .. plan.id, position))
  unit.order = order
  return unit
end

local function load_reservation(key)
  return decode(call("HGET", "xc:reserved", key))
end

local function is_reserved_against(key, group)
  local reservation = load_reservation(key)
  return reservation and reservation.group ~= group.id and reservation.age < group.age
end

-- The older group always wins a reservation, so reservations cannot deadlock.
local function count_conflict(plan, group)
  group.conflicts = group.conflicts + 1
  if group.conflicts >= CONFLICTS_BEFORE_RESERVING then
    local reservation = cjson.encode({ plan = plan.id, group = group.id, age = group.age })
    for _, key in ipairs(group.keys) do
      if not is_reserved_against(key, group) then
        call("HSET", "xc:reserved", key, reservation)
      end
    end
  end
end

-- Takes the group's oldest `count` units, whose keys the caller is about to hold. Returns a flat
-- list of each one's position and order.
local function dequeue(subqueue, group, count)
  local plan, members = subqueue.plan, "xc:group:" .. group.id
  local taken = call("ZPOPMIN", members, count)
  local following = call("ZRANGE", members, 0, 0, "WITHSCORES")
  if group.conflicts >= CONFLICTS_BEFORE_RESERVING then
    for _, key in ipairs(group.keys) do
      local reservation = load_reservation(key)
      if reservation and reservation.group == group.id then
        call("HDEL", "xc:reserved", key)
      end
    end
  end
  if not following[1] then
    make_unready(subqueue, group.id)
    call("HDEL", "xc:groups:" .. plan.id, group.id)
  elseif group.keys[1] then
    group.age, group.conflicts = tonumber(following[2]), 0
    block(subqueue, group, group.blocker ~= SPLIT and group.blocker or group.keys[1])
  else
    local was_offered = offered[subqueue] -- idle nodes can take the rest no more than before
    make_ready(subqueue, group.id, following[2])
    offered[subqueue] = was_offered
  end
  add(plan, "waiting:" .. subqueue.route, -#taken / 2)
  return taken
end

-- Whether only running units stand between a group and its grant.
local function can_start_soon(group)
  local subqueue = load_subqueue(group.subqueue)
  if not (is_open(subqueue.plan) and least_penalty(subqueue)) then
    return false
  end
  local pin
  for _, key in ipairs(group.keys) do
    local owner = call("HGET", "xc:owners", key)
    if owner then
      local node = load_node(owner)
      if (pin and pin ~= owner) or not (node and can_run(node, subqueue)) then
        return false
      end
      pin = owner
    end
    if call("HEXISTS", "xc:quarantine", key) == 1 then
      return false
    end
  end
  return true
end

-- A paused run or a dead node must not keep other units from free keys.
local function drop_idle_reservations()
  for key, text in pairs(as_table(call("HGETALL", "xc:reserved"))) do
    local reservation = cjson.decode(text)
    local group = load_group(reservation.plan, reservation.group)
    if not (group and can_start_soon(group)) then
      call("HDEL", "xc:reserved", key)
      wake(key)
    end
  end
end

-- Removes some of a plan's waiting units. Returns whether none is left.
local function discard_waiting(plan)
  local groups = "xc:groups:" .. plan.id
  for _, id in ipairs(call("HRANDFIELD", groups, 500)) do
    local group = load_group(plan.id, id)
    make_unready(load_subqueue(group.subqueue), id)
    if group.blocker then
      call("UNLINK", blocked_key(group.subqueue, group.blocker))
      call("SREM", "xc:waiters:" .. group.blocker, group.subqueue)
    end
    call("UNLINK", "xc:group:" .. id)
    call("HDEL", groups, id)
  end
  return call("EXISTS", groups) == 0
end
