-- A node's slots, memory and GPUs: what is free, and what a grant takes. GPUs go by thousandths.

local WHOLE_GPU = 1000

-- Whether a unit could run on the node if nothing else did.
local function fits(node, needs)
  local spec = node.spec
  return needs == ONE_SLOT
    or needs.slots <= spec.slots
      and needs.memory <= spec.memory_mib
      and needs.gpus <= WHOLE_GPU * #spec.gpus
end

local function free_slots(node)
  return node.spec.slots - node.busy
end

local function free_memory(node)
  return node.spec.memory_mib - number(node.memory)
end

-- The node has given the GPU to one of its servers.
local function is_lent(node, gpu)
  for _, name in ipairs(node.spec.lent_gpus) do
    if name == gpu then
      return true
    end
  end
  return false
end

-- The GPUs for a unit that needs some, or nil. Shares are packed onto the fullest GPU that has
-- room, which keeps others whole. One that this call has freed comes first, as its runner is warm.
local function free_devices(node, needs)
  local share, found = math.min(needs.gpus, WHOLE_GPU), {}
  for index, name in ipairs(node.spec.gpus) do
    local used = number(node["gpu:" .. name])
    if used + share <= WHOLE_GPU and not is_lent(node, name) then
      local warm = node.freed and node.freed[name] and WHOLE_GPU or 0
      table.insert(found, { name = name, merit = warm + used - index / WHOLE_GPU })
    end
  end
  table.sort(found, function(one, other)
    return one.merit > other.merit
  end)
  local devices = {}
  for index = 1, needs.gpus / share do
    if not found[index] then
      return nil
    end
    devices[index] = found[index].name
  end
  table.sort(devices)
  return devices
end

local function lacks_gpus(node, needs)
  return needs.gpus > 0 and not free_devices(node, needs)
end

local function has_room(node, needs)
  return needs.slots <= free_slots(node)
    and (needs.memory == 0 or needs.memory <= free_memory(node))
    and not lacks_gpus(node, needs)
end

-- Whether a unit may start although the node is being cleared for a `wide` one. That one gathers
-- its GPUs first, then its memory, then its slots, and others may use what it is not yet gathering.
-- So a unit that waits for a GPU idles no slot.
local function leaves_room(node, needs, wide)
  if needs.gpus > 0 and wide.gpus > 0 then
    return false
  elseif lacks_gpus(node, wide) then
    return true
  elseif needs.memory > 0 and free_memory(node) - needs.memory < wide.memory then
    return false
  end
  return free_memory(node) < wide.memory or free_slots(node) - needs.slots >= wide.slots
end

local function tally(node, field, amount)
  if amount ~= 0 and add(node, field, amount) == 0 then
    set(node, field, nil)
  end
end

-- `change` is 1 when the unit is granted, and -1 when its grant ends.
local function count_resources(node, unit, change)
  local needs = parse_needs(unit.needs)
  node.busy = node.busy + change * needs.slots
  tally(node, "extra_slots", change * (needs.slots - 1))
  tally(node, "memory", change * needs.memory)
  if needs.gpus > 0 then
    unit.devices, node.freed = unit.devices or free_devices(node, needs), {}
    for _, name in ipairs(unit.devices) do
      tally(node, "gpu:" .. name, change * math.min(needs.gpus, WHOLE_GPU))
      node.freed[name] = change < 0
    end
  end
end
