-- Choosing the units of a grant: one, or a batch (see protocol/batch.py). A batch is a unit with
-- `batch_members`, a flat list of the positions and orders of those that follow it. A batch from a
-- loose group also has `batch_keys`, which are theirs.

-- A batch starts its units ahead of older ones in other groups, so short groups are not batched.
local SHORTEST_GROUP_TO_BATCH = 16

-- The age of the subqueue's next ready group after its oldest.
local function next_ready_age(subqueue)
  local second = call("ZRANGE", "xc:ready:" .. subqueue.id, 1, 1, "WITHSCORES")
  return tonumber(second[2]) or math.huge
end

-- The age of the oldest other group that might want one of these keys.
local function oldest_rival_age(subqueue, keys)
  local oldest = next_ready_age(subqueue)
  for _, key in ipairs(keys) do
    for _, id in ipairs(call("SMEMBERS", "xc:waiters:" .. key)) do
      local blocked = call("ZRANGE", "xc:blocked:" .. id .. " " .. key, 0, 0, "WITHSCORES")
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
  local rival = (args.chain or group.loose) and oldest_rival_age(subqueue, group.keys) or math.huge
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
    first.batch_members, first.batch_keys = members, members_keys
  end
  return first
end

-- Makes the units behind a batch's first wait again, in the group that they came from.
local function return_members(plan, unit)
  local loose = unit.batch_keys and { queue = unit.queue, needs = unit.needs, keys = {} }
  if loose then
    loose.batchable, loose.loose = true, true
  end
  if unit.batch_members and unit.batch_members[1] then
    join_group(plan, loose or unit, nil, unit.batch_members)
  end
end
