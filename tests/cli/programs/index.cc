// Builds an index of words in standard containers, for the tests of folding and suppressions.
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace app
{
template <typename Key, typename Value> struct Index {
	std::unordered_map<Key, std::vector<Value>> postings;
	long places = 0;

	__attribute__((noinline)) void add(const Key &word, const Value &place)
	{
		postings[word].push_back(place); // HOLDS MOST
		places++;
	}
};
} // namespace app

int main()
{
	auto index = std::make_unique<app::Index<std::string, std::pair<long, std::string>>>();
	std::thread worker([&] {
		for (long i = 0; i < 20000; i++)
			index->add("word " + std::to_string(i % 500), {i, "a"});
	});

	worker.join();
	return index->postings.size() != 500;
}
