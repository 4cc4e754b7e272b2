-- Files on their way from slots to a run's directory. Redis holds only a window of each run's
-- pieces: a slot waits for room, and the coordinator drops each piece once it is on disk.

local UPLOAD_WINDOW_BYTES = 4 * 1024 * 1024
-- A piece counts as at least this much, so that one read of 1,000 entries gets the whole window.
local LEAST_PIECE_BYTES = 8192

local function window_share(length)
  return math.max(length, LEAST_PIECE_BYTES)
end

-- An empty window takes a piece even when memory is short, so that every unit can finish.
local function has_upload_room(run)
  local held = number(run.uploading)
  return held == 0 or (held < UPLOAD_WINDOW_BYTES and not is_nearly_full())
end

-- Renews the lease and, if it is the next one and there is room, takes the grant's piece number
-- `args.piece`, which is ARGV[4]. `reply.uploaded` counts the pieces taken so far: after a restart
-- that lost some, the slot goes back to the first of those.
function ops.upload()
  ops.renew()
  local plan, unit = current_grant()
  if not reply.renewed then
    return
  end
  local run, taken = plan.run, unit.uploaded or 0
  if args.piece == taken and has_upload_room(run) then
    local fields = { "name", args.name, "offset", args.offset, "body", ARGV[4] }
    call("XADD", "xc:uploads:" .. run.id, "*", unpack(fields))
    add(run, "uploading", window_share(#ARGV[4]))
    unit.uploaded = taken + 1
    save_unit(plan, unit)
  end
  reply.uploaded, reply.room = unit.uploaded or 0, has_upload_room(run)
  if reply.uploaded == taken and not reply.room and is_abandoned(run) and not is_quiet() then
    reply.renewed = false -- nobody will make room, so the slot gives the unit back
  end
end

-- `args.pieces` maps the stream ids of the pieces that are on disk to their lengths.
ops.drop_uploads = owned(function(run)
  for id, length in pairs(args.pieces) do
    if call("XDEL", "xc:uploads:" .. run.id, id) == 1 then
      add(run, "uploading", -window_share(length))
    end
  end
end)
