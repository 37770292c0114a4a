const kept = [];
process.stdin.on("data", (line) => {
  if (line == "2\n") for (let i = 0; i < 1000000; i++) kept.push({ i, list: [i] });
  console.log(`size ${process.memoryUsage().heapUsed}`);
});
