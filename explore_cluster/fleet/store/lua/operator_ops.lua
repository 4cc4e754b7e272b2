-- What operators and monitors ask. `found` says whether the thing that they named exists.

-- `args.flag` is "paused" or "cancelled".
function ops.flag_run()
  local run = load_run(args.run)
  reply.found = run.owner ~= nil
  if run.owner then
    set(run, args.flag, args.on and 1)
    notify(run)
    offer_run(run)
    dispatch()
  end
end

-- Undraining also takes a node off the bench.
function ops.drain()
  local node = load_node(args.node)
  reply.found = node ~= nil
  if node then
    set(node, "drained", args.on and 1)
    relist(node, true)
    if not args.on then
      set(node, "undrained", 1)
      set(node, "benched_until", nil)
      set(node, "strikes", nil)
      dispatch(node)
    end
  end
end

function ops.release_key()
  reply.found = lift_quarantine(args.key)
  dispatch()
end

function ops.forget_node()
  reap()
  local node = load_node(args.node)
  reply.found = node ~= nil
  reply.alive = node and (is_heard(node) or node.busy > 0)
  if node and not reply.alive then
    disown(node.name)
    remove_node(node)
    dispatch()
  end
end

-- A private server's nodes and coordinator all died with it, so there is nobody to wait for.
function ops.restart_private()
  for _, id in ipairs(call("ZRANGE", "xc:leases", 0, -1)) do
    local plan, unit = load_unit(id)
    end_grant(plan, unit)
    requeue(plan, unit)
  end
  for _, name in ipairs(call("SMEMBERS", "xc:nodes")) do
    local node = load_node(name)
    unlist(node)
    delete(node)
  end
  for _, id in ipairs(call("HKEYS", "xc:runs")) do
    set(load_run(id), "deadline", 0)
  end
  call("DEL", "xc:nodes")
  set(fleet, "quiet_since", nil)
  set(fleet, "quiet_until", nil)
end

function ops.survey_nodes()
  reply.nodes = {}
  for _, name in ipairs(call("SMEMBERS", "xc:nodes")) do
    local node = load_node(name)
    local silent = node.heard and now - node.heard
    reply.nodes[name] = { state = node_state(node), busy = node.busy, silent = silent }
    reply.nodes[name].memory_used_mib, reply.nodes[name].gpus_used = number(node.memory), 0
    for _, gpu in ipairs(node.spec.gpus) do
      local share = is_lent(node, gpu) and 1 or number(node["gpu:" .. gpu]) / WHOLE_GPU
      reply.nodes[name].gpus_used = reply.nodes[name].gpus_used + share
    end
    table.insert(reply_bytes, node.spec_text)
  end
  reply.owners = as_table(call("HGETALL", "xc:owners"))
  reply.quarantine = {}
  for key, text in pairs(as_table(call("HGETALL", "xc:quarantine"))) do
    reply.quarantine[key] = cjson.decode(text)
  end
  reply.now, reply.quiet, reply.leases_lost = now, is_quiet(), number(fleet.lost)
  local used, limit = memory_use()
  reply.memory = { used = used, limit = limit, nearly_full = is_nearly_full() }
end

local function describe_plan(plan)
  local waiting = waiting_by_route(plan)
  return { plan_options = plan.options, routes = waiting, submitted = number(plan.submitted) }
end

function ops.survey_runs()
  reply.runs = {}
  for id, progress in pairs(as_table(call("HGETALL", "xc:runs"))) do
    local run, plans = load_run(id), {}
    for _, plan_id in ipairs(call("SMEMBERS", "xc:plans:" .. id)) do
      plans[plan_id] = describe_plan(load_plan(plan_id))
    end
    reply.runs[id] = {
      coordinator = cjson.decode(run.coordinator),
      attended = now < number(run.deadline),
      paused = run.paused ~= nil,
      cancelled = run.cancelled ~= nil,
      program = run.program,
      progress = progress,
      plans = plans,
    }
  end
end

-- A large fleet's running units take several calls.
function ops.survey_running()
  local scanned = call("ZSCAN", "xc:leases", args.cursor, "COUNT", 500)
  reply.cursor, reply.running = scanned[1], {}
  for id in pairs(as_table(scanned[2])) do
    local plan, unit = load_unit(id)
    unit.plan, unit.batch_members, unit.batch_keys = plan.id, nil, nil
    reply.running[id] = unit
  end
end
