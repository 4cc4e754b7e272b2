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

-- A wide unit's turn has come on a node that has no room for it yet.
local function hold_for(node, wide)
  local held = held_node(wide)
  if held == node then
    hold(node, wide)
  elseif not (held_for(node) or held and can_run(held, wide)) then
    if penalty(node, wide) <= least_penalty(wide) then
      hold(node, wide)
    end
  end
end

-- The subqueue whose turn it is on a node. A slot may ask to `stay` with the run that it has just
-- served, as a change would cost it a new runner. That wins only among runs that are equally busy.
local function next_for(node, stay)
  local function wanted(subqueue)
    if takes_now(node, subqueue) then
      return true
    elseif subqueue.needs ~= ONE_SLOT and can_run(node, subqueue) then
      hold_for(node, subqueue)
    end
  end
  local found = search_runs(node, wanted)
  local run = found and stay and found.plan.run.id ~= stay and load_run(stay)
  if run and is_going(run) and number(run.running) <= number(found.plan.run.running) then
    return search_run(run, wanted) or found
  end
  return found
end

local function fairest_offered()
  local best
  for subqueue in pairs(offered) do
    if not head(subqueue)[1] then
      return subqueue -- to be dropped
    elseif not best or precedes(subqueue, best) then
      best = subqueue
    end
  end
  return best
end

-- The fairest offered subqueue that an idle node can take, and that node. Whatever was not offered
-- in this call could not start on an idle node before it, and so cannot now.
local function next_offered()
  local all_busy = {} -- queues that have no idle node
  for best in fairest_offered do
    local plan, behind = best.plan, best.behind
    local may_start = is_open(plan) and is_past_stagger(plan) and not is_at_limit(plan)
    local node = may_start and head(best)[1] and not all_busy[best.queue] and idlest_node(best)
    if not node then
      offered[best] = nil
      if all_busy[best.queue] == nil and (behind or next(offered)) then
        save_idle_nodes()
        all_busy[best.queue] = call("EXISTS", "xc:idle:" .. best.queue, "xc:idle:*") == 0
      end
    end
    while behind and all_busy[behind.queue] do
      behind = behind.behind
    end
    best.behind = nil
    if behind then
      offered[behind] = true
    end
    if node then
      return best, node
    end
  end
end

-- A node has room, so the groups that are pinned to it by its free keys may start.
local function wake_pinned(node)
  for _, key in ipairs(free_slots(node) > 0 and node.spec.owns or {}) do
    if call("HEXISTS", "xc:holders", key) == 0 then
      wake(key)
    end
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
    local wanted = taker and not pin and args.batches and args.batches[subqueue.plan.run.program]
    local take = group.loose and take_loose or take_alike
    local unit = take(subqueue, group, batch_size(subqueue, group, wanted))
    if unit then
      if wanted and args.chain and group.batchable then
        lengthen_chain(subqueue, unit, wanted)
      end
      grant(subqueue.plan, unit, node, taker)
    end
  end
  if released and not held_for(released) then
    wake_pinned(released)
    offer_all_runs()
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
  local filling = caller
  for _ = 1, STEPS do
    local has_slot = filling and free_slots(filling) > 0
    local subqueue, node = has_slot and next_for(filling, not reply.work and args.stay), filling
    if not subqueue then
      filling = nil
      while below_limits[1] do
        local plan = table.remove(below_limits)
        if not is_at_limit(plan) then
          offer_share(plan.run, plan.options.share)
        end
      end
      subqueue, node = next_offered()
    end
    if not subqueue then
      return
    end
    grant_or_block(subqueue, node, caller, claimant)
  end
  reply.more = true
end

-- Carries on where a call ran out of steps.
function ops.dispatch()
  offer_all_runs()
  dispatch()
end
