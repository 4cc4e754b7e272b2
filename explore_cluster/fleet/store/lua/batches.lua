-- Choosing the units of a grant: one, or a batch (see protocol/batch.py). A batch is a unit with
-- `batch_members`, a flat list of the positions and orders of those that follow it. Those come
-- from its own group, unless `batch_from` is "loose" or "many". `batch_keys` are their other keys.

-- A batch starts its units ahead of older ones in other groups, so short groups are not batched.
local SHORTEST_GROUP_TO_BATCH = 16
-- Units that join a chain one by one are costly, so one call adds at most this many.
local MOST_CHAIN_STEPS = 16

-- The age of the oldest group that might want one of these keys, after the `skip` first ready ones.
local function oldest_rival_age(subqueue, keys, skip)
  local ready = call("ZRANGE", "xc:ready:" .. subqueue.id, skip, skip, "WITHSCORES")
  local oldest = tonumber(ready[2]) or math.huge
  for _, key in ipairs(keys) do
    for _, id in ipairs(call("SMEMBERS", "xc:waiters:" .. key)) do
      local blocked = call("ZRANGE", blocked_key(id, key), 0, 0, "WITHSCORES")
      oldest = math.min(oldest, tonumber(blocked[2]) or oldest)
    end
  end
  return oldest
end

-- How many of a group's units to take, if the slot has asked for a batch of up to `wanted`.
local function batch_size(subqueue, group, wanted)
  local members = "xc:group:" .. group.id
  local suits = wanted and group.batchable and (group.keys[1] or not args.chain)
  if not (suits and call("ZCARD", members) >= SHORTEST_GROUP_TO_BATCH) then
    return 1
  end
  -- Tiny units hold up a rival for a moment at most. A chain would do so for longer, and the units
  -- of a loose group must not pass older ones with the same key.
  local must_yield = args.chain or group.loose
  local rival = must_yield and oldest_rival_age(subqueue, group.keys, 1) or math.huge
  local older = rival < math.huge and call("ZCOUNT", members, "-inf", rival) or wanted
  return math.max(1, math.min(wanted, older))
end

local function take_alike(subqueue, group, count)
  local taken = dequeue(subqueue, group, count)
  local unit = load_waiting_unit(subqueue.plan, taken[1], taken[2])
  unit.batch_members = taken[3] and { unpack(taken, 3) }
  return unit
end

-- The set of those keys that are held, reserved or owned.
local function encumbered(keys)
  local found = {}
  for _, hash in ipairs({ "xc:holders", "xc:reserved", "xc:owners" }) do
    if #keys < SHORTEST_GROUP_TO_BATCH or call("EXISTS", hash) == 1 then
      for index, value in ipairs(call("HMGET", hash, unpack(keys))) do
        if value then
          found[keys[index]] = true
        end
      end
    end
  end
  return found
end

-- Returns nothing if all that it took had to move to groups of their own.
local function take_loose(subqueue, group, count)
  local plan, taken, positions, keys = subqueue.plan, dequeue(subqueue, group, count), {}, {}
  for index = 1, #taken / 2 do
    positions[index] = taken[2 * index - 1]
  end
  local texts = call("HMGET", "xc:units:" .. plan.id, unpack(positions))
  local units = cjson.decode("[" .. table.concat(texts, ",") .. "]")
  for _, unit in ipairs(units) do
    for _, key in ipairs(unit.keys) do
      keys[#keys + 1] = key
    end
  end
  local taken_keys, first, members, members_keys = encumbered(keys), nil, {}, {}
  for index, unit in ipairs(units) do
    local order, is_free = taken[2 * index], true
    for _, key in ipairs(unit.keys) do
      is_free = is_free and not taken_keys[key]
    end
    if not is_free then
      join_group(plan, unit, nil, { positions[index], order })
    elseif not first then
      first, unit.order = unit, order
    else
      members[#members + 1], members[#members + 2] = positions[index], order
      for _, key in ipairs(unit.keys) do
        members_keys[#members_keys + 1] = key
      end
    end
  end
  if members[1] then
    first.batch_members, first.batch_keys, first.batch_from = members, members_keys, "loose"
  end
  return first
end

-- Whether a chain that has the keys `held` may go on with the group's oldest unit. It passes no
-- older unit, and holds no further key that another unit is known to wait for.
local function may_chain(subqueue, group, held)
  for _, key in ipairs(group.keys) do
    if held[key] then
      if is_reserved_against(key, group) then
        return false
      end
    elseif call("EXISTS", "xc:waiters:" .. key) == 1 or encumbered({ key })[key] then
      return false
    end
  end
  return group.batchable and group.age <= oldest_rival_age(subqueue, group.keys, 0)
end

-- Adds units to a chain, up to `wanted` in all, from the groups that wait for its busiest key.
local function lengthen_chain(subqueue, unit, wanted)
  local held, busiest, most = {}, nil, 1
  for _, key in ipairs(unit.keys) do
    local waiting = call("ZCARD", blocked_key(subqueue.id, key))
    held[key] = true
    if waiting > most then
      busiest, most = key, waiting
    end
  end
  local members, keys = unit.batch_members or {}, {}
  for _ = 1, busiest and math.min(wanted - 1 - #members / 2, MOST_CHAIN_STEPS) or 0 do
    local oldest = call("ZRANGE", blocked_key(subqueue.id, busiest), 0, 0)[1]
    local group = oldest and load_group(subqueue.plan.id, oldest)
    if not (group and may_chain(subqueue, group, held)) then
      break
    end
    pop_blocked(subqueue, busiest)
    members[#members + 1], members[#members + 2] = unpack(dequeue(subqueue, group, 1))
    for _, key in ipairs(group.keys) do
      keys[#keys + 1] = not held[key] and key or nil
      held[key] = true
    end
    unit.batch_members, unit.batch_keys, unit.batch_from = members, keys[1] and keys, "many"
  end
end

-- Makes the units behind a batch's first wait again, in the groups that they came from.
local function return_members(plan, unit)
  local members = unit.batch_members or {}
  if unit.batch_from == "many" then
    for index = 1, #members, 2 do
      local position, order = members[index], members[index + 1]
      join_group(plan, load_waiting_unit(plan, position), nil, { position, order })
    end
  elseif unit.batch_from == "loose" and members[1] then
    local loose = { queue = unit.queue, needs = unit.needs, keys = {} }
    loose.batchable, loose.loose = true, true
    join_group(plan, loose, nil, members)
  elseif members[1] then
    join_group(plan, unit, nil, members)
  end
end

local function leave_batch(unit)
  unit.batch_members, unit.batch_keys, unit.batch_from = nil, nil, nil
end
