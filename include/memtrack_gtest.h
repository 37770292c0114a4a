/* Makes each GoogleTest test a region, named Suite.Test, under `memtrack record --regions`.
 *
 * Include it in any file of the test program, or compile with `-include memtrack_gtest.h`. The
 * listener adds itself, once, and does nothing without memtrack. A region holds the test's fixture,
 * with SetUp and TearDown, but not SetUpTestSuite.
 *
 * SPDX-License-Identifier: MIT
 */
#ifndef MEMTRACK_GTEST_H
#define MEMTRACK_GTEST_H
#ifdef __cplusplus

#include <gtest/gtest.h>
#include <string>

#include "memtrack.h"

namespace memtrack
{

class gtest_listener : public testing::EmptyTestEventListener
{
      public:
	void OnTestStart(const testing::TestInfo &test) override
	{
		name_ = std::string(test.test_suite_name()) + "." + test.name();
		started_ = !memtrack_region_start(name_.c_str());
	}

	void OnTestEnd(const testing::TestInfo &) override
	{
		if (started_)
			memtrack_region_stop(name_.c_str());
	}

	static bool add_once()
	{
		static const bool added =
			(testing::UnitTest::GetInstance()->listeners().Append(new gtest_listener),
			 true);

		return added;
	}

      private:
	std::string name_;
	bool started_ = false;
};

static const bool gtest_listener_added_ = gtest_listener::add_once();

} /* namespace memtrack */

#endif
#endif
