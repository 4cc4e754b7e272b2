-- What a slot asks. Each call names a grant by unit and token, and the slot's claim on it by a
-- nonce, `claimant`. Repeating a call whose answer was lost gives the same answer.

-- A node is benched when this many units in a row failed on it and then passed elsewhere.
local STRIKES_BEFORE_BENCH = 3
local BENCH_TIME = 300000

-- The grant that the call names, unless it has ended or another slot began it.
local function current_grant()
  local plan, unit = load_unit(args.unit)
  if unit and unit.token == args.token and (unit.claimant or args.claimant) == args.claimant then
    return plan, unit
  end
end

local function give_back(plan, unit)
  end_grant(plan, unit)
  requeue(plan, unit)
end

function ops.begin()
  local plan, unit = current_grant()
  if not unit or load_node(unit.node).spec.incarnation ~= args.incarnation then
    return
  elseif unit.claimant then
    give_to_slot(plan, unit, args.claimant)
  elseif is_stopped(plan.run) or not is_allowed(plan, unit.node) then
    give_back(plan, unit)
    -- This is rare, and to dispatch here would add the dispatcher's functions to every begin.
    reply.more = true
  elseif not is_quiet() then -- a restart may have forgotten that another slot began it
    give_to_slot(plan, unit, args.claimant)
  end
end

function ops.renew()
  local plan, unit = current_grant()
  if not unit or plan.run.cancelled then
    return
  end
  if not unit.claimant then
    mark_begun(plan, unit, args.claimant)
  end
  extend_lease(plan, unit)
  reply.renewed = true
end

-- The slot has stopped the work, or never started it.
function ops.surrender()
  local plan, unit = current_grant()
  if unit then
    local node = load_node(unit.node)
    give_back(plan, unit)
    dispatch(node)
  end
end

-- A unit has passed on `caller`, so each other node on which it failed gets a strike.
local function count_strikes(unit, caller)
  set(caller, "strikes", nil)
  for _, setback in ipairs(unit.setbacks or {}) do
    local node = setback.kind ~= "lost" and setback.node ~= caller.name and load_node(setback.node)
    if node and add(node, "strikes", 1) >= STRIKES_BEFORE_BENCH then
      set(node, "benched_until", now + BENCH_TIME)
    end
  end
end

local function publish(plan, unit, outcome)
  outcome.position, outcome.node, outcome.attempt = unit.position, unit.node, unit.attempt
  outcome.began, outcome.setbacks = unit.began or unit.granted, unit.setbacks
  call("XADD", "xc:results:" .. plan.id, "*", "about", cjson.encode(outcome), "body", ARGV[4])
  call("HSET", "xc:units:" .. plan.id, unit.position, "done")
  call("HDEL", "xc:payloads:" .. plan.id, unit.position)
end

-- The answer to a commit was lost. If that commit claimed more work, give the slot that work again.
local function repeat_claim(caller, claimant)
  for _, id in ipairs(call("HKEYS", "xc:grants:" .. caller.name)) do
    local plan, unit = load_unit(id)
    if unit.claimant == claimant then
      return give_to_slot(plan, unit, claimant)
    end
  end
end

function ops.commit()
  local plan, unit = current_grant()
  local caller, outcome = load_node(args.node), args.outcome
  if not unit then
    return caller and args.next_claimant and repeat_claim(caller, args.next_claimant)
  end
  if (unit.uploaded or 0) < number(args.uploaded) then
    reply.lacks_files = true -- a restart lost some of their pieces
    return
  end
  reply.committed = true
  end_grant(plan, unit)
  if outcome.status == "ok" then
    count_strikes(unit, caller)
    publish(plan, unit, outcome)
  elseif outcome.retry and unit.attempt < plan.options.max_attempts then
    -- In a closed plan too: it may open again, and if it does not, the unit counts as skipped.
    note_setback(unit, outcome.status, outcome.note)
    unit.attempt = unit.attempt + 1
    requeue(plan, unit, true)
  elseif plan.options.halt_on_failure then
    halt(plan, unit, outcome.note, outcome.trace)
  else
    publish(plan, unit, outcome)
  end
  dispatch(caller, args.next_claimant)
end
