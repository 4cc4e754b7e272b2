-- What a coordinator asks. Every call but `open` is fenced by the run's owner token.

local function owned(operation)
  return function()
    local run = load_run(args.run)
    if not run.owner then
      reply.refused = "missing"
    elseif run.owner ~= args.owner then
      reply.refused, reply.rival = "superseded", cjson.decode(run.coordinator)
    else
      set(run, "deadline", now + args.lease)
      operation(run)
    end
  end
end

-- `args.coordinator.place` identifies the run directory. Its file lock has already proved that
-- an earlier coordinator in the same place is dead, so that one's lease need not run out.
function ops.open()
  local run = load_run(args.run)
  if run.owner and run.owner ~= args.owner then
    local rival = cjson.decode(run.coordinator)
    local alive = now < number(run.deadline) and rival.place ~= args.coordinator.place
    if alive or args.again then
      reply.refused, reply.rival = "superseded", rival
      return
    end
    set(run, "cancelled", nil)
    set(run, "halt", nil)
    set(run, "allowed", nil)
    for _, id in ipairs(call("SMEMBERS", "xc:plans:" .. run.id)) do
      set(load_plan(id), "closed", 1) -- until it is submitted again
    end
  elseif not run.owner then
    -- The run is missing, although Redis has lost no data. So somebody cleared it on purpose.
    if args.generation == fleet.generation then
      reply.refused = "cleared"
      return
    end
    -- After a flush, the coordinator restores what it last knew.
    set(run, "paused", args.paused and 1)
    for key, node in pairs(args.owners) do
      call("HSETNX", "xc:owners", key, node)
    end
  end
  set(run, "owner", args.owner)
  set(run, "coordinator", cjson.encode(args.coordinator))
  set(run, "deadline", now + args.lease)
  if run.program ~= args.program then
    set(run, "program", "")
    call("UNLINK", "xc:blobs:" .. run.id)
  end
  call("HSETNX", "xc:runs", run.id, "{}")
end

ops.list_plans = owned(function(run)
  reply.plans = call("SMEMBERS", "xc:plans:" .. run.id)
end)

-- A piece of one of the run's files or, with `args.plan`, of one that goes with that plan.
ops.store_piece = owned(function(run)
  local key = "xc:blobs:" .. (args.plan or run.id)
  local wanted = (not args.plan or load_plan(args.plan)) and call("HEXISTS", key, args.piece) == 0
  if wanted and claim_memory() then
    call("HSET", key, args.piece, ARGV[4])
  end
end)

-- Offers the run to nodes. ARGV[4] is its program, whose files must have been stored first.
ops.publish = owned(function(run)
  call("HSET", "xc:blobs:" .. run.id, "program", ARGV[4])
  set(run, "program", args.program)
end)

-- The coordinator's heartbeat. ARGV[4], if given, is the run's progress, for monitors.
ops.beat = owned(function(run)
  if ARGV[4] then
    call("HSET", "xc:runs", run.id, ARGV[4])
  end
  reap()
  offer_run(run)
  dispatch()
  reply.generation, reply.quiet, reply.running = fleet.generation, is_quiet(), number(run.running)
  reply.paused, reply.cancelled = run.paused ~= nil, run.cancelled ~= nil
  reply.halt, reply.longest_lease = decode(run.halt), longest_lease_in_force()
end)

-- Replaces the nodes that each share's confined plans may use. Running units go on.
ops.confine = owned(function(run)
  set(run, "allowed", cjson.encode(args.allowed))
  offer_run(run)
  dispatch()
end)

ops.release = owned(function(run)
  set(run, "deadline", now)
end)

local function may_close(plan)
  return plan.first_grant or not plan.options.always_starts
end

local function all_true(values)
  for _, value in ipairs(values) do
    if not value then
      return false
    end
  end
  return true
end

-- ARGV[4] onwards are the JSON and the payload of each unit in `args.positions`. Each of
-- `args.groups` says which of those form a group. A unit that Redis knows is left as it is.
local function enqueue_new(plan)
  local known = call("HMGET", "xc:units:" .. plan.id, unpack(args.positions))
  if not (all_true(known) or claim_memory()) then
    return
  end
  local before = add(fleet, "order", #known) - #known
  local units, payloads, size = {}, {}, 0
  for _, alike in ipairs(args.groups) do
    local members = {}
    for _, index in ipairs(alike.indices) do
      if not known[index] then
        local position = args.positions[index]
        units[size + 1], units[size + 2] = position, ARGV[2 + 2 * index]
        payloads[size + 1], payloads[size + 2] = position, ARGV[3 + 2 * index]
        size = size + 2
        table.insert(members, position)
        table.insert(members, before + index)
      end
    end
    if members[1] then
      join_group(plan, alike, nil, members)
    end
  end
  if size > 0 then
    call("HSET", "xc:units:" .. plan.id, unpack(units))
    call("HSET", "xc:payloads:" .. plan.id, unpack(payloads))
  end
end

ops.submit = owned(function(run)
  call("HSET", "xc:plan:" .. args.plan, "options", cjson.encode(args.plan_options))
  call("HSETNX", "xc:plan:" .. args.plan, "submitted", now)
  call("SADD", "xc:plans:" .. run.id, args.plan)
  local plan = load_plan(args.plan)
  local was_closed = plan.closed
  set(plan, "closed", args.closed and may_close(plan) and 1)
  if args.positions[1] then
    enqueue_new(plan)
  end
  if was_closed and not plan.closed then
    unpark(plan)
    offer_run(run)
  end
  dispatch()
end)

local function close(plan)
  if not plan.closed then
    set(plan, "closed", 1)
  end
  return number(plan.running)
end

-- No more of the plan's units start. It is `settled` once none runs either.
ops.close = owned(function()
  local plan = load_plan(args.plan)
  reply.settled = plan and may_close(plan) and close(plan) == 0
end)

-- Returns whether the plan is gone. If not, units still run or more calls are needed.
local function drop(id)
  local plan = load_plan(id)
  if plan then
    if close(plan) > 0 or not discard_waiting(plan) then
      return false
    end
    save_turns()
    delete(plan)
    for _, kind in ipairs({ "units", "payloads", "results", "blobs" }) do
      call("UNLINK", "xc:" .. kind .. ":" .. id)
    end
    call("SREM", "xc:plans:" .. plan.run.id, id)
  end
  return true
end

ops.drop = owned(function()
  reply.dropped = drop(args.plan)
end)

-- Forgets that the units at `args.positions` have finished, so that a submit would run them again,
-- and with `args.before` the results that precede that stream id.
ops.forget_results = owned(function()
  for _, position in ipairs(args.positions) do
    if call("HGET", "xc:units:" .. args.plan, position) == "done" then
      call("HDEL", "xc:units:" .. args.plan, position)
    end
  end
  if args.before then
    call("XTRIM", "xc:results:" .. args.plan, "MINID", args.before)
  end
end)

-- Keeps the first value given for each of some distinct entries. Answers with a "1" for each whose
-- kept value is the given one and a "0" for the others, and with the table's size.
ops.remember = owned(function(run)
  local key, firsts = "xc:table:" .. run.id .. ":" .. args.table, {}
  call("SADD", "xc:tables:" .. run.id, args.table)
  local kept = args.entries[1] and call("HMGET", key, unpack(args.entries))
  local new, size = {}, 0
  for index, entry in ipairs(args.entries) do
    local value = args.values[index]
    if not kept[index] then
      new[size + 1], new[size + 2], size = entry, value, size + 2
    end
    firsts[index] = (kept[index] or value) == value and "1" or "0"
  end
  if size > 0 and claim_memory() then
    call("HSET", key, unpack(new))
  end
  reply.firsts, reply.size = table.concat(firsts), call("HLEN", key)
end)

ops.forget_table = owned(function(run)
  call("UNLINK", "xc:table:" .. run.id .. ":" .. args.table)
end)

-- Removes all that Redis holds of a run. Call it until `cleared`.
function ops.clear()
  local run = load_run(args.run)
  if run.owner and run.owner ~= args.owner and now < number(run.deadline) then
    reply.refused, reply.rival = "superseded", cjson.decode(run.coordinator)
    return
  elseif run.owner then
    set(run, "cancelled", 1)
    reap()
    for _, id in ipairs(call("SMEMBERS", "xc:plans:" .. run.id)) do
      if not drop(id) then
        return
      end
    end
    for _, name in ipairs(call("SMEMBERS", "xc:tables:" .. run.id)) do
      call("UNLINK", "xc:table:" .. run.id .. ":" .. name)
    end
    delete(run)
    call("ZREM", "xc:turns", run.id)
    for _, kind in ipairs({ "shares", "tables", "blobs", "mail", "uploads", "news" }) do
      call("UNLINK", "xc:" .. kind .. ":" .. run.id)
    end
    call("HDEL", "xc:runs", run.id)
    drop_idle_reservations()
  end
  reply.cleared = true
end
