-- Which runs may start units, and which nodes may take them. survey.py puts these rules into words
-- for people, and a test checks that the two agree.

-- A node gets no grants once it has been silent for this share of a lease.
local SILENCE = 0.6
local LONGEST_STAGGER = 30000
-- A run that has had no coordinator for this long is not waited for any more.
local ABANDONED_AFTER = 60000

local function is_heard(node)
  return now - number(node.heard) <= node.spec.lease * SILENCE
end

local function node_state(node)
  if not node.heard then
    return "stopped"
  elseif not is_heard(node) then
    return "lost"
  elseif node.drained or node.spec.leaving then
    return node.busy > 0 and "draining" or "drained"
  elseif node.stalled then
    return "stalled"
  elseif not node.spec.consuming then
    return "starting"
  elseif type(node.spec.waiting) == "string" then
    return "waiting"
  elseif now < number(node.benched_until) then
    return "benched"
  end
  return "live"
end

local function is_working(node)
  local state = node_state(node)
  return state == "live" or state == "benched"
end

local function is_stopped(run)
  return run.paused or run.cancelled or run.halt
end

local function is_abandoned(run)
  return now - number(run.deadline) >= ABANDONED_AFTER
end

local function is_going(run)
  return not is_stopped(run) and now < number(run.deadline)
end

local function is_open(plan)
  return not plan.closed and is_going(plan.run)
end

-- A confined plan runs only on the nodes that its coordinator now allows its share: after a flush,
-- on none. A node that passes to another confined share takes none of that share's units
-- until those of the previous share have finished there.
local function is_allowed(plan, name)
  local run, share = plan.run, plan.options.share
  if not plan.options.confined then
    return true
  end
  run.allowed_by_share = run.allowed_by_share or decode(run.allowed) or {}
  local allowed = run.allowed_by_share[share]
  return allowed and allowed[name] and (run["share_on:" .. name] or share) == share
end

local function serves(node, queue)
  for _, joined in ipairs(node.spec.queues) do
    if joined == queue or joined == "*" then
      return true
    end
  end
  return false
end

local function can_run(node, subqueue)
  if not is_allowed(subqueue.plan, node.name) then
    return false
  end
  if not (is_working(node) and node.spec.accepts[subqueue.plan.run.program]) then
    return false
  end
  return serves(node, subqueue.queue) and fits(node, subqueue.needs)
end

-- Units that need more than one slot would never find room while smaller ones took each slot as it
-- came free. So one node is *held* for their subqueue: see `leaves_room`. A hold lasts for a lease,
-- and is renewed whenever the subqueue is found to be still waiting for room.
local function held_for(node)
  local wide = node.held_for and now < number(node.held_until) and load_subqueue(node.held_for)
  local current = wide and wide.plan and wide.plan["holds:" .. wide.id] == node.name
  return current and is_open(wide.plan) and wide or nil
end

local function held_node(subqueue)
  local name = subqueue.plan["holds:" .. subqueue.id]
  local node = name and load_node(name)
  return node and held_for(node) == subqueue and node or nil
end

-- Returns the node that was held, if one was.
local function release_hold(subqueue)
  local node = held_node(subqueue)
  if node then
    set(node, "held_for", nil)
  end
  set(subqueue.plan, "holds:" .. subqueue.id, nil)
  return node
end

local function hold(node, subqueue)
  set(node, "held_for", subqueue.id)
  set(node, "held_until", now + node.spec.lease)
  set(subqueue.plan, "holds:" .. subqueue.id, node.name)
end

local function has_room_for(node, subqueue)
  local wide = held_for(node)
  return has_room(node, subqueue.needs)
    and (not wide or wide == subqueue or leaves_room(node, subqueue.needs, wide.needs))
end

-- 0 is best. A node that failed the unit, or is benched, is used only when there is no better one.
local function penalty(node, subqueue)
  return (node.name == subqueue.avoid and 1 or 0) + (node_state(node) == "benched" and 2 or 0)
end

-- The least penalty among the nodes that can run the subqueue, or nil when none can.
local function least_penalty(subqueue)
  if not subqueue.surveyed then
    subqueue.surveyed = true
    for _, name in ipairs(call("SMEMBERS", "xc:nodes")) do
      local node = load_node(name)
      if can_run(node, subqueue) then
        subqueue.least = math.min(subqueue.least or math.huge, penalty(node, subqueue))
        if subqueue.least == 0 then
          break
        end
      end
    end
  end
  return subqueue.least
end

local function takes_now(node, subqueue)
  if not (has_room_for(node, subqueue) and can_run(node, subqueue)) then
    return false
  end
  local own = penalty(node, subqueue)
  return own == 0 or own <= least_penalty(subqueue)
end

local listed_slots = {} -- node -> its free slots in xc:idle, or -1 if that must be written anyway

-- Call it before a node's free slots change. A slot that is freed and filled again costs no write.
local function relist(node, anyway)
  listed_slots[node] = anyway and -1 or listed_slots[node] or free_slots(node)
end

local function save_idle_nodes()
  for node, listed in pairs(listed_slots) do
    -- A drained or stalled node would stay at the top, and every grant would have to pass it.
    local free = is_working(node) and free_slots(node) or 0
    for _, queue in ipairs(free ~= listed and node.spec.queues or {}) do
      if free > 0 then
        call("ZADD", "xc:idle:" .. queue, free, node.name)
      else
        call("ZREM", "xc:idle:" .. queue, node.name)
      end
    end
  end
  listed_slots = {}
end

-- The node with the most free slots that can take one of the subqueue's units now. Idle nodes that
-- cannot stay at the top, so the search for each further grant goes on from behind them.
local function idlest_node(subqueue)
  save_idle_nodes()
  local is_resumed, passed = subqueue.passed ~= nil, subqueue.passed or {}
  subqueue.passed = passed
  for _, queue in ipairs({ subqueue.queue, "*" }) do
    for name in in_order("ZREVRANGE", "xc:idle:" .. queue, passed[queue]) do
      local node = load_node(name)
      if takes_now(node, subqueue) then
        return node
      end
      passed[queue] = (passed[queue] or 0) + 1
    end
  end
  subqueue.passed = nil
  if is_resumed and next(passed) then -- other grants may have changed the order meanwhile
    return idlest_node(subqueue)
  end
end

local function share_running(plan)
  return number(plan.run["running:" .. plan.options.share])
end

local function is_at_limit(plan)
  return plan.options.limit and share_running(plan) >= plan.options.limit
end

local function is_past_stagger(plan)
  local age = now - (tonumber(plan.first_grant) or now)
  return age >= math.min(LONGEST_STAGGER, number(plan.running) * plan.options.stagger)
end
