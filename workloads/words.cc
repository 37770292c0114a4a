// The input of the `compile` workload.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

std::vector<std::string> by_frequency(const std::vector<std::string> &words)
{
	std::map<std::string, int> counts;
	std::vector<std::string> distinct;

	for (const auto &word : words)
		if (counts[word]++ == 0)
			distinct.push_back(word);
	std::sort(distinct.begin(), distinct.end(),
		  [&](const auto &a, const auto &b) { return counts[a] > counts[b]; });
	return distinct;
}
