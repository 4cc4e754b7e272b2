-- The end of a batch (see protocol/batch.py). A batch is one grant whose unit has `batch_members`:
-- further units that the same runner takes in turn. The nth member's fence is the token plus n.

local function publish_batch(plan, unit, positions)
  local about = { positions = positions, node = unit.node, began = unit.began }
  call("XADD", "xc:results:" .. plan.id, "*", "batch", cjson.encode(about), "body", ARGV[4])
  local marks = {}
  for index, position in ipairs(positions) do
    marks[2 * index - 1], marks[2 * index] = position, "done"
  end
  call("HSET", "xc:units:" .. plan.id, unpack(marks))
  call("HDEL", "xc:payloads:" .. plan.id, unpack(positions))
end

-- The first `args.done` units have succeeded, and ARGV[4] holds their results. With
-- `args.narrow`, the slot goes on with the next one alone. The rest wait again.
function ops.commit_batch()
  local plan, unit = current_grant()
  local caller = load_node(args.node)
  if not unit then
    return caller and args.next_claimant and repeat_claim(caller, args.next_claimant)
  end
  local members, positions = { tostring(unit.position), unit.order, unpack(unit.batch_members) }, {}
  for index = 1, args.done do
    positions[index] = members[2 * index - 1]
  end
  if positions[1] then
    publish_batch(plan, unit, positions)
  end
  local rest = 2 * args.done + 1
  unit.batch_members = { unpack(members, args.narrow and rest + 2 or rest) }
  end_grant(plan, unit)
  if args.narrow and members[rest] then
    local alone = load_waiting_unit(plan, members[rest], members[rest + 1])
    alone.token = string.format("%.0f", unit.token + args.done)
    leave_batch(alone)
    grant(plan, alone, caller, args.next_claimant)
  end
  reply.committed = true
  dispatch(caller, not args.narrow and args.next_claimant or nil)
end
