-- What a node's supervisor asks.

local RESEND_AFTER = 1000
local SWEEP_INTERVAL = 10000
-- A lost node stays on show for a day, so that whoever looks in the morning sees it.
local FORGET_AFTER = 86400000

local function waiting_by_route(plan)
  local waiting = {}
  for field, count in pairs(plan) do
    local route = string.match(field, "^waiting:(.*)$")
    if route and number(count) > 0 and not plan.closed then
      waiting[route] = number(count)
    end
  end
  return waiting
end

local function unlist(node)
  listed_slots[node] = nil
  for _, queue in ipairs(node.spec.queues) do
    call("ZREM", "xc:idle:" .. queue, node.name)
  end
end

local function remove_node(node)
  unlist(node)
  delete(node)
  call("DEL", node.spec.inbox)
  call("SREM", "xc:nodes", node.name)
end

-- A node that has gone stays on record while it owns keys or holds grants, is drained, or has been
-- undrained and has not yet heard of that.
local function must_be_remembered(node)
  return node.drained or node.undrained or node.spec.owns[1] or node.busy > 0
end

local function sweep_silent_nodes()
  if is_quiet() or math.abs(now - number(fleet.swept)) < SWEEP_INTERVAL then
    return
  end
  set(fleet, "swept", now)
  local longest_lease = 0
  for _, name in ipairs(call("SMEMBERS", "xc:nodes")) do
    local node = load_node(name)
    if is_heard(node) or node.busy > 0 then
      longest_lease = math.max(longest_lease, node.spec.lease)
    end
    if now - number(node.heard) > FORGET_AFTER and not must_be_remembered(node) then
      remove_node(node)
    elseif not is_heard(node) then
      unlist(node)
    end
  end
  set(fleet, "longest_lease", longest_lease)
end

local function wake_split_groups()
  repeat
  until not wake(SPLIT)
end

local function disown(name)
  for key, owner in pairs(as_table(call("HGETALL", "xc:owners"))) do
    if owner == name then
      call("HDEL", "xc:owners", key)
      wake(key)
    end
  end
  wake_split_groups()
end

-- Returns what stands in the way of a new incarnation, if anything does.
local function conflict(node, spec)
  if node and is_heard(node) then
    return { node = node.name, host = node.spec.host, pid = node.spec.pid }
  end
  for _, key in ipairs(spec.owns) do
    local owner = load_node(call("HGET", "xc:owners", key) or "")
    if owner and owner ~= node and (is_heard(owner) or owner.busy > 0) then
      return { node = owner.name, host = owner.spec.host, pid = owner.spec.pid, key = key }
    end
  end
end

local function register(node, spec)
  reply.conflict = conflict(node, spec)
  if reply.conflict then
    return false
  end
  disown(args.node)
  for _, key in ipairs(spec.owns) do
    call("HSET", "xc:owners", key, args.node)
  end
  call("SADD", "xc:nodes", args.node)
  if node then
    unlist(node)
  elseif args.drained then -- Redis has forgotten the node, and the node remembers
    set(load("xc:node:" .. args.node), "drained", 1)
  end
  return true
end

-- Each of `args.renewals` is a slot's proof, made `age` milliseconds ago, that it lives and still
-- works on a grant. The lease counts from that proof, so a frozen slot loses it as soon as ever.
local function renew_leases(node, grants)
  local deadlines = {}
  reply.renewed_units = {}
  for _, proof in ipairs(args.renewals or {}) do
    local is_current = grants[proof.unit] == proof.token .. " " .. proof.claimant
    if is_current and not load_run(string.match(proof.unit, "^(.*)%.")).cancelled then
      table.insert(deadlines, now + node.spec.lease - proof.age)
      table.insert(deadlines, proof.unit)
      reply.renewed_units[proof.unit] = proof.token
    end
  end
  if deadlines[1] then
    call("ZADD", "xc:leases", "XX", "GT", unpack(deadlines))
  end
end

-- The grants whose tasks seem lost. While the node's queue has tasks, its Celery is only behind,
-- and copies would put it further behind: in a busy fleet, until leases ran out.
local function lost_tasks(node, grants)
  local lost = {}
  for id, sent in pairs(grants) do
    lost[#lost + 1] = now - (tonumber(sent) or now) >= RESEND_AFTER and id or nil
  end
  return lost[1] and not is_quiet() and call("EXISTS", node.spec.inbox) == 0 and lost or {}
end

local function resend_unbegun(node, grants)
  local lost = lost_tasks(node, grants)
  for _, id in ipairs(lost) do
    if call("HEXISTS", "xc:grants:" .. node.name, id) == 1 then -- unless it has just expired
      send(load_unit(id))
    end
  end
  if lost[1] then
    note_if_full()
  end
end

local function wanted_programs()
  local programs = {}
  for _, id in ipairs(call("HKEYS", "xc:runs")) do
    local run = load_run(id)
    if number(run.running) > 0 or not is_abandoned(run) then
      programs[id] = run.program
    end
  end
  return programs
end

-- Whether units wait that the node could run. With `more_gpus_than`, only such units count.
local function has_work_for(node, run, more_gpus_than)
  for _, id in ipairs(call("SMEMBERS", "xc:plans:" .. run.id)) do
    local plan = load_plan(id)
    for route in pairs(is_open(plan) and waiting_by_route(plan) or {}) do
      local needs, queue = parse_route(route)
      if serves(node, queue) and fits(node, needs) and needs.gpus > (more_gpus_than or -1) then
        return true
      end
    end
  end
  return false
end

-- A node fetches a run's data, or builds its environment, only once units wait that it could run.
local function worth_preparing(node, programs)
  local worth = {}
  for id, program in pairs(programs) do
    worth[program] = node.spec.preparing[program] and has_work_for(node, load_run(id)) or nil
  end
  return worth
end

-- What the node's servers need to know in order to take turns with units on its GPUs.
local function report_gpus(node, programs)
  local spec = node.spec
  reply.granted_gpus = {}
  for _, name in ipairs(spec.gpus) do
    reply.granted_gpus[name] = node["gpu:" .. name] and true or nil
  end
  local unlent = WHOLE_GPU * (#spec.gpus - #spec.lent_gpus)
  for id, program in pairs(spec.lent_gpus[1] and programs or {}) do
    if spec.accepts[program] and has_work_for(node, load_run(id), unlent) then
      reply.gpus_wanted = true
    end
  end
end

-- ARGV[4] is the node's spec. `args.confirmed` maps keys to the grants whose work has stopped.
function ops.heartbeat()
  local node = load_node(args.node)
  local spec = node and node.spec_text == ARGV[4] and node.spec or cjson.decode(ARGV[4])
  local known = node and node.spec.incarnation == spec.incarnation
  if not (known or register(node, spec)) then
    return
  end
  if not (node and node.spec_text == ARGV[4]) then
    call("HSET", "xc:node:" .. args.node, "spec", ARGV[4])
    save_hashes()
    hashes["xc:node:" .. args.node] = nil
    node = load_node(args.node)
  end
  if not spec.consuming then
    set(node, "stalled", nil)
    reply.full = is_nearly_full() -- which keeps tasks from reaching a sound Celery
  end
  if spec.lease > number(fleet.longest_lease) then
    set(fleet, "longest_lease", spec.lease)
  end
  set(node, "heard", now)
  set(node, "undrained", nil)
  relist(node, true)
  local grants = as_table(call("HGETALL", "xc:grants:" .. node.name))
  renew_leases(node, grants)
  reap()
  sweep_silent_nodes()
  reply.quarantined = {}
  for _, key in ipairs(spec.owns) do
    local quarantine = decode(call("HGET", "xc:quarantine", key))
    if quarantine and quarantine.node == node.name then
      if args.confirmed[key] == quarantine.token then
        lift_quarantine(key)
      else
        reply.quarantined[key] = quarantine.token
      end
    end
  end
  resend_unbegun(node, grants)
  dispatch(node)
  reply.fleet_size, reply.longest_lease = call("SCARD", "xc:nodes"), longest_lease_in_force()
  reply.busy, reply.programs = node.busy, wanted_programs()
  reply.worth_preparing, reply.worked = worth_preparing(node, reply.programs), number(node.worked)
  report_gpus(node, reply.programs)
  reply.drained, reply.stalled = node.drained ~= nil, node.stalled ~= nil
end

-- The part of a heartbeat that keeps a working node and its leases alive, at half the cost. If the
-- node needs more than that, it does nothing, and the node then sends a whole heartbeat.
function ops.keepalive()
  local node = load_node(args.node)
  if not (node and node.spec.incarnation == args.incarnation and is_working(node)) then
    return
  end
  local grants = as_table(call("HGETALL", "xc:grants:" .. node.name))
  if lost_tasks(node, grants)[1] then
    return
  end
  set(node, "heard", now)
  renew_leases(node, grants)
  reply.kept_alive, reply.busy, reply.worked = true, node.busy, number(node.worked)
end

-- The node has stopped all its work.
function ops.leave()
  local node = load_node(args.node)
  if not (node and node.spec.incarnation == args.incarnation) then
    return
  end
  set(node, "heard", nil)
  for _, id in ipairs(call("HKEYS", "xc:grants:" .. node.name)) do
    local plan, unit = load_unit(id)
    end_grant(plan, unit)
    requeue(plan, unit)
  end
  unlist(node)
  if not must_be_remembered(node) then
    remove_node(node)
  end
  dispatch()
end
