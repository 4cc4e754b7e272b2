-- The life of a grant: made, begun, ended, or lost.

local LOSSES_BEFORE_HALT = 10
local REAP_INTERVAL = 100

local below_limits = {} -- plans with a limit on running units, of which one has ended in this call

-- The first of `count` new tokens in a row.
local function next_tokens(count)
  -- A power loss can roll the counter back, but not the clock. Tokens are too long for cjson's
  -- numbers, so they travel as text.
  local first = math.max(number(fleet.token) + 1, micros)
  set(fleet, "token", string.format("%.0f", first + count - 1))
  return string.format("%.0f", first)
end

local function count_running(plan, unit, node, change)
  add(plan, "running", change)
  add(plan.run, "running", change)
  local share = "running:" .. plan.options.share
  if add(plan.run, share, change) == 0 then
    set(plan.run, share, nil)
  end
  if plan.options.confined then
    local left = add(plan.run, "confined:" .. node.name, change)
    set(plan.run, "share_on:" .. node.name, left > 0 and plan.options.share)
  end
  changed_shares[plan] = true
  relist(node)
  count_resources(node, unit, change)
  if node.spec.exits_when_idle then
    set(node, "worked", now)
  end
end

local function extend_lease(plan, unit)
  call("ZADD", "xc:leases", now + load_node(unit.node).spec.lease, unit_id(plan, unit))
end

-- Asks the caller to send the grant as a Celery task.
local function send(plan, unit)
  local id = unit_id(plan, unit)
  call("HSET", "xc:grants:" .. unit.node, id, now)
  reply.grants = reply.grants or {}
  table.insert(reply.grants, {
    unit = id,
    token = unit.token,
    node = unit.node,
    plan_label = plan.options.label,
    label = unit.label,
  })
end

local function mark_begun(plan, unit, claimant)
  unit.claimant, unit.began = claimant, unit.began or now
  call("HSET", "xc:grants:" .. unit.node, unit_id(plan, unit), unit.token .. " " .. claimant)
  save_unit(plan, unit)
end

-- Gives the grant to the calling slot.
local function give_to_slot(plan, unit, claimant)
  mark_begun(plan, unit, claimant)
  extend_lease(plan, unit)
  reply.work = {
    unit = unit_id(plan, unit),
    token = unit.token,
    program = plan.run.program,
    label = unit.label,
    keys = unit.keys,
    timeout = unit.timeout,
    needs = unit.needs,
    devices = unit.devices or (plan.options.asks_for_gpus and {} or nil),
  }
  local positions = { unit.position }
  for index = 1, unit.batch_members and #unit.batch_members / 2 or 0 do
    positions[index + 1] = unit.batch_members[2 * index - 1]
  end
  reply_bytes = call("HMGET", "xc:payloads:" .. plan.id, unpack(positions))
end

local function grant(plan, unit, node, claimant)
  unit.token = unit.token or next_tokens(1 + (unit.batch_members and #unit.batch_members / 2 or 0))
  unit.node, unit.granted = node.name, now
  local id, held = unit_id(plan, unit), {}
  for _, keys in ipairs({ unit.keys, unit.batch_keys }) do
    for _, key in ipairs(keys) do
      held[#held + 1], held[#held + 2] = key, id
    end
  end
  if held[1] then
    call("HSET", "xc:holders", unpack(held))
  end
  count_running(plan, unit, node, 1)
  note_served(plan)
  if not plan.first_grant then
    set(plan, "first_grant", now)
  end
  if claimant then
    give_to_slot(plan, unit, claimant)
  else
    save_unit(plan, unit)
    extend_lease(plan, unit)
    send(plan, unit)
  end
end

local function free_key(key)
  call("HDEL", "xc:holders", key)
  wake(key)
end

local function free_keys(keys)
  local waiters = {}
  for index, key in ipairs(keys) do
    waiters[index] = "xc:waiters:" .. key
  end
  call("HDEL", "xc:holders", unpack(keys))
  for _, key in ipairs(call("EXISTS", unpack(waiters)) > 0 and keys or {}) do
    wake(key)
  end
end

local function lift_quarantine(key)
  if call("HDEL", "xc:quarantine", key) == 1 then
    free_key(key)
    return true
  end
  return false
end

-- Ends a grant. With `unconfirmed`, nobody has seen its work stop.
local function end_grant(plan, unit, unconfirmed)
  local id, node = unit_id(plan, unit), load_node(unit.node) -- loading counts the node's grants
  call("ZREM", "xc:leases", id)
  call("HDEL", "xc:grants:" .. unit.node, id)
  count_running(plan, unit, node, -1)
  if plan.options.limit or plan.options.stagger > 0 then
    table.insert(below_limits, plan)
  end
  return_members(plan, unit)
  if unit.batch_keys then
    free_keys(unit.batch_keys)
  end
  leave_batch(unit)
  unit.uploaded, unit.devices = nil, nil
  if unit.has_asked then
    call("DEL", "xc:answers:" .. unit.token)
    unit.has_asked = nil
  end
  for _, key in ipairs(unit.keys) do
    if unconfirmed and call("HGET", "xc:owners", key) == unit.node then
      local about = { node = unit.node, token = unit.token, since = now }
      call("HSET", "xc:quarantine", key, cjson.encode(about))
      call("HSET", "xc:holders", key, "quarantine")
    else
      free_key(key)
    end
  end
end

-- Makes a unit wait again, for another node if `elsewhere` and no key pins it.
local function requeue(plan, unit, elsewhere)
  local avoid = elsewhere and unit.node or nil
  for _, key in ipairs(unit.keys) do
    if call("HEXISTS", "xc:owners", key) == 1 then
      avoid = nil
    end
  end
  unit.token, unit.node, unit.granted, unit.claimant, unit.began = nil, nil, nil, nil, nil
  unit.batchable = unit.batchable and not unit.setbacks -- a batch would lose its history
  join_group(plan, unit, avoid, { unit.position, unit.order })
  save_unit(plan, unit)
end

local function note_setback(unit, kind, note)
  unit.setbacks = unit.setbacks or {}
  table.insert(unit.setbacks, { kind = kind, node = unit.node, at = now, note = note })
end

-- Has the run's coordinator beat now, and so learn what has changed.
local function notify(run)
  call("XADD", "xc:news:" .. run.id, "MAXLEN", 1, "*", "at", now)
end

-- Stops the run. The unit is forgotten, so that a resumed run submits it afresh.
local function halt(plan, unit, reason, trace)
  call("HDEL", "xc:units:" .. plan.id, unit.position)
  if not plan.run.halt then
    local about = { plan_label = plan.options.label, label = unit.label, node = unit.node }
    about.reason, about.trace = reason, trace
    set(plan.run, "halt", cjson.encode(about))
    notify(plan.run)
  end
end

local function expire(plan, unit)
  local node = load_node(unit.node)
  end_grant(plan, unit, unit.claimant ~= nil)
  if not unit.claimant then
    local after_full = number(fleet.found_full) + node.spec.lease
    local undisturbed_since = math.max(number(fleet.quiet_until), after_full)
    if not is_heard(node) then
      call("DEL", node.spec.inbox)
    elseif not note_if_full() and unit.granted >= undisturbed_since then
      -- The node's heart beats, but its Celery did not take the task in a whole lease.
      set(node, "stalled", 1)
    end
    return requeue(plan, unit) -- a lost or stalled node gets no grants, so none need be avoided
  end
  add(fleet, "lost", 1)
  note_setback(unit, "lost", "the lease ran out")
  unit.losses = (unit.losses or 0) + 1
  if unit.losses >= LOSSES_BEFORE_HALT then
    halt(plan, unit, "its lease was lost " .. unit.losses .. " times")
  else
    requeue(plan, unit, is_heard(node))
  end
end

local function reap()
  if is_quiet() or math.abs(now - number(fleet.reaped)) < REAP_INTERVAL then
    return
  end
  set(fleet, "reaped", now)
  for _, id in ipairs(call("ZRANGEBYSCORE", "xc:leases", "-inf", now, "LIMIT", 0, 200)) do
    expire(load_unit(id))
  end
  drop_idle_reservations()
end
