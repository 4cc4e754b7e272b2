-- Whose turn it is. Subqueues that have a ready group are indexed on three levels, each in order of
-- fairness, so a grant reads only the first of each, however many plans are active:
--
--   runs       the one with the fewest running units, and of those the one served longest ago
--   shares     the same, within a run
--   subqueues  the one with the oldest unit
--
-- What cannot start is dropped when a search meets it. A run that is paused or has no coordinator
-- comes back with `offer_run`. A closed plan's subqueues are *parked* until it is submitted again.

local TURNS_A_RUNNING_UNIT = 2 ^ 36

local changed_subqueues, changed_shares = {}, {} -- what `save_turns` has yet to write
local offered = {} -- subqueues that may have become runnable on idle nodes during this call

local function turn(running, served)
  return number(running) * TURNS_A_RUNNING_UNIT + number(served)
end

local function run_turn(run)
  return turn(run.running, run.served)
end

local function share_turn(plan)
  return turn(share_running(plan), plan.run["served:" .. plan.options.share])
end

local function active_key(run, share)
  return "xc:active:" .. run.id .. " " .. share
end

-- The subqueue's oldest ready group, as { id, age }.
local function head(subqueue)
  subqueue.head = subqueue.head or call("ZRANGE", "xc:ready:" .. subqueue.id, 0, 0, "WITHSCORES")
  return subqueue.head
end

local function precedes(one, other)
  local mine, theirs = run_turn(one.plan.run), run_turn(other.plan.run)
  if mine == theirs then
    mine, theirs = share_turn(one.plan), share_turn(other.plan)
  end
  if mine == theirs then
    mine, theirs = tonumber(head(one)[2]), tonumber(head(other)[2])
  end
  return mine < theirs
end

local function note_served(plan)
  set(plan.run, "served", add(fleet, "served", 1))
  set(plan.run, "served:" .. plan.options.share, fleet.served)
end

local function save_turns()
  for subqueue in pairs(changed_subqueues) do
    local plan, age = subqueue.plan, head(subqueue)[2]
    local run, share = plan.run, plan.options.share
    set(plan, "parked:" .. subqueue.id, age and plan.closed)
    if not age or plan.closed then
      call("ZREM", active_key(run, share), subqueue.id)
    elseif call("ZADD", active_key(run, share), age, subqueue.id) == 1 then
      call("ZADD", "xc:shares:" .. run.id, share_turn(plan), share)
      call("ZADD", "xc:turns", run_turn(run), run.id)
      changed_shares[plan] = nil
    end
  end
  for plan in pairs(changed_shares) do
    call("ZADD", "xc:shares:" .. plan.run.id, "XX", share_turn(plan), plan.options.share)
    call("ZADD", "xc:turns", "XX", run_turn(plan.run), plan.run.id)
  end
  changed_subqueues, changed_shares = {}, {}
end

-- The run's first subqueue, in turn, that may start a unit and that is `wanted`.
local function search_run(run, wanted)
  local shares, empty, found = "xc:shares:" .. run.id, {}, nil
  for share in in_order("ZRANGE", shares) do
    empty[#empty + 1] = share
    for id in in_order("ZRANGE", active_key(run, share)) do
      local subqueue = load_subqueue(id)
      if empty[#empty] == share then
        empty[#empty] = nil
      end
      if subqueue.plan.closed then
        changed_subqueues[subqueue] = true
      elseif is_at_limit(subqueue.plan) then
        break -- so are the share's other plans
      elseif is_past_stagger(subqueue.plan) and wanted(subqueue) then
        found = subqueue
        break
      end
    end
    if found then
      break
    end
  end
  if empty[1] then
    call("ZREM", shares, unpack(empty))
  end
  return found
end

-- The first subqueue of any run that the node has accepted.
local function search_runs(node, wanted)
  save_turns()
  local dropped, found = {}, nil
  for id in in_order("ZRANGE", "xc:turns") do
    local run = load_run(id)
    if not is_going(run) then
      dropped[#dropped + 1] = id
    elseif node.spec.accepts[run.program] then
      found = search_run(run, wanted)
      if found then
        break
      elseif call("EXISTS", "xc:shares:" .. id) == 0 then
        dropped[#dropped + 1] = id
      end
    end
  end
  if dropped[1] then
    call("ZREM", "xc:turns", unpack(dropped))
  end
  return found
end

-- A share has a subqueue for each node that a unit must avoid, which can be thousands. So only its
-- oldest is offered, and each offers the one `behind` it once its own turn has come.
local function offer_share(run, share)
  save_turns()
  local behind
  for _, id in ipairs(call("ZREVRANGE", active_key(run, share), 0, -1)) do
    local subqueue = load_subqueue(id)
    subqueue.behind, behind = behind, subqueue
  end
  if behind then
    offered[behind] = true
  end
end

-- Something has changed that may let any of the run's units start.
local function offer_run(run)
  save_turns()
  local shares = is_going(run) and call("ZRANGE", "xc:shares:" .. run.id, 0, -1) or {}
  if shares[1] then
    call("ZADD", "xc:turns", run_turn(run), run.id)
  end
  for _, share in ipairs(shares) do
    offer_share(run, share)
  end
end

local function offer_all_runs()
  for _, id in ipairs(call("HKEYS", "xc:runs")) do
    offer_run(load_run(id))
  end
end

local function unpark(plan)
  for field in pairs(plan) do
    local id = string.match(field, "^parked:(.*)$")
    if id then
      changed_subqueues[load_subqueue(id)] = true
    end
  end
end
