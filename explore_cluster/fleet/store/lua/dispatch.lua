-- Matching waiting units with free slots.

-- One call examines at most this many groups, so that it never holds Redis for long.
local STEPS = 400

-- Returns the key that keeps a group waiting and whether another unit has it; or else no key,
-- and the node that the group is pinned to, if any.
local function obstacle(subqueue, group)
  local keys, pin = { unpack(group.keys) }, nil
  if group.blocker and group.blocker ~= SPLIT then
    -- If the key that woke the group is taken again, those behind it need not wake.
    table.insert(keys, 1, group.blocker)
  end
  for _, key in ipairs(keys) do
    local holder = call("HGET", "xc:holders", key)
    if holder or is_reserved_against(key, group) then
      return key, holder ~= "quarantine"
    end
    local owner = call("HGET", "xc:owners", key)
    if owner then
      if pin and pin.name ~= owner then
        return SPLIT, false
      end
      pin = load_node(owner)
      if not (pin and can_run(pin, subqueue)) then
        return key, false
      elseif not has_room_for(pin, subqueue) then
        if subqueue.needs ~= ONE_SLOT and not held_for(pin) then
          hold(pin, subqueue)
        end
        return key, false
      end
    end
  end
  return nil, false, pin
end

-- The fairest subqueue comes first: the run with the fewest running units, then the run served
-- longest ago, then the share with the fewest, then the oldest unit.
local function rank(subqueue)
  local run = subqueue.plan.run
  return {
    number(run.running),
    number(run.last_token),
    share_running(subqueue.plan),
    tonumber(head(subqueue)[2]),
  }
end

local function precedes(one, other)
  local mine, theirs = rank(one), rank(other)
  for index = 1, #mine do
    if mine[index] ~= theirs[index] then
      return mine[index] < theirs[index]
    end
  end
  return false
end

local function node_for(subqueue, caller)
  if caller and takes_now(caller, subqueue) then
    return caller
  elseif runs_to_dispatch[subqueue.plan.run.id] and not subqueue.has_no_node then
    local node = idlest_node(subqueue)
    subqueue.has_no_node = not node -- no slot comes free during a dispatch
    return node
  end
end

-- Returns the fairest subqueue that a node can take now, and that node. Then the subqueues of
-- wide units that found no room, and for which no node is held yet.
local function fairest_match(caller)
  local best, best_node, crowded_out = nil, nil, {}
  for _, id in ipairs(call("SMEMBERS", "xc:active")) do
    local subqueue = load_subqueue(id)
    if is_open(subqueue.plan) and is_below_limits(subqueue.plan) then
      local node = node_for(subqueue, caller)
      if node and (not best or precedes(subqueue, best)) then
        best, best_node = subqueue, node
      elseif not node and subqueue.needs ~= ONE_SLOT then
        local held = held_node(subqueue)
        if not (held and can_run(held, subqueue)) then
          table.insert(crowded_out, subqueue)
        elseif number(held.held_until) - now < held.spec.lease * SILENCE then
          hold(held, subqueue)
        end
      end
    end
  end
  return best, best_node, crowded_out
end

-- Before a unit of `subqueue` goes to a node ahead of wider units whose turn it is, holds that
-- node for the fairest of those. Returns whether it did.
local function hold_for_wider(node, subqueue, crowded_out)
  local fairest = subqueue
  for _, wide in ipairs(held_for(node) and {} or crowded_out) do
    local wanted = can_run(node, wide) and penalty(node, wide) <= least_penalty(wide)
    if wanted and precedes(wide, fairest) then
      fairest = wide
    end
  end
  if fairest ~= subqueue then
    hold(node, fairest)
  end
  return fairest ~= subqueue
end

-- A node has room, so the groups that are pinned to it by its free keys may start.
local function wake_pinned(node)
  for _, key in ipairs(free_slots(node) > 0 and node.spec.owns or {}) do
    if call("HEXISTS", "xc:holders", key) == 0 then
      wake(key)
    end
  end
end

-- A node that was held is open to every run again.
local function offer_again(node)
  wake_pinned(node)
  for _, run in ipairs(call("HKEYS", "xc:runs")) do
    runs_to_dispatch[run] = true
  end
  for _, subqueue in pairs(subqueues) do
    subqueue.has_no_node = nil
  end
end

-- Grants the subqueue's oldest ready group its next unit, or else blocks that group on a key.
local function grant_or_block(subqueue, node, caller, claimant)
  local group = load_group(subqueue.plan.id, head(subqueue)[1])
  local woken_for = group.blocker
  local released = release_hold(subqueue)
  local key, contended, pin = obstacle(subqueue, group)
  if key then
    if contended then
      count_conflict(subqueue.plan, group)
    end
    block(subqueue, group, key)
    if woken_for and woken_for ~= key then
      wake_in_subqueue(woken_for, subqueue)
    end
  else
    node = pin or node
    local taker = node == caller and not reply.work and claimant or nil
    local batch = taker and args.batches and args.batches[subqueue.plan.run.program]
    grant(subqueue.plan, dequeue(subqueue, group, batch), node, taker)
  end
  if released and not held_for(released) then
    offer_again(released)
  end
end

-- Grants all that can be granted. `caller` is the caller's node, whose slots may have come free.
-- With a `claimant`, the first grant to that node goes straight to the calling slot.
local function dispatch(caller, claimant)
  if is_quiet() then
    return
  end
  if caller then
    wake_pinned(caller)
  end
  for _ = 1, STEPS do
    local subqueue, node, crowded_out = fairest_match(caller)
    if not subqueue then
      return
    elseif not hold_for_wider(node, subqueue, crowded_out) then
      grant_or_block(subqueue, node, caller, claimant)
    end
  end
  reply.more = true
end

-- Carries on where a call ran out of steps.
function ops.dispatch()
  for _, run in ipairs(call("HKEYS", "xc:runs")) do
    runs_to_dispatch[run] = true
  end
  dispatch()
end
