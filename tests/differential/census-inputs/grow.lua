local kept, padding = {}, ("x"):rep(1000)
for line in io.lines() do
  for i = 1, line == "2" and 30000 or 0 do kept[i] = padding .. i end
  collectgarbage()
  print("size", math.floor(collectgarbage("count") * 1024))
  io.stdout:flush()
end
